"""Models that an image's own program serves. Such a *container* takes a worker's place in the pool.

the pool -> `worker` -> HTTP, on a socket that `inside` has made -> the image's `serve`, on its port 8080
"""
