"""The env that is made from tracks: points that start from recorded moments."""
