"""Read a PyMC model into factors. This is the only code that knows PyTensor's internals."""
