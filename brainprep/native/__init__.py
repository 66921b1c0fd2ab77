"""The native engine: every stream from pip packages alone."""
