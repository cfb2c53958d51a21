"""Getting container images from registries, folders, archives and Docker, and keeping them unpacked in the cache."""
