"""The networks of actors, critics, discriminators and evolution."""
