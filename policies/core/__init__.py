"""What every policy builds on: the interface, the sampler and the registry."""
