"""What the ssh, container and Kubernetes sandboxes share: a guest at the far end of one command.

The modules that `guest_loader` lists are sent there as source. They may import only the standard
library and what that list holds, and must run on Python 3.9.
"""
