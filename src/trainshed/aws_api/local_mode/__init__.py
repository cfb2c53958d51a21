"""The process that runs a job or an endpoint for a launcher in the SDKs' local mode.

It is the launcher's child, and does not ask the server. So it reads only the files that the launcher could, and the
server, whose key every job holds, never takes a path from a request.
"""
