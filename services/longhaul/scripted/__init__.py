"""Scripts, and the model that plays them to real agent programs."""
