"""The palette, the font and the paint tools that all the games share."""
