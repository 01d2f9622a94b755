"""The EM loop and everything about it that does not depend on the model."""
