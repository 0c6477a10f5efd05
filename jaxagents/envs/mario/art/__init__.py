"""The game's pictures, as NumPy arrays of palette indices: a robot explores an alien planet."""
