"""The paper's programs and our estimators, each posed for the engine. Arrays in, arrays out."""
