"""Neuroevolution: an agent that scores genomes, and strategies that propose them."""
