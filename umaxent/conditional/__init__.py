"""Maximum entropy for p(class | x), from labels that may have passed through a channel."""
