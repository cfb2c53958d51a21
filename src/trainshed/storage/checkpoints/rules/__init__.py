"""Deciding which changes in the hosts' folders make a whole state. Nothing here touches a file."""
