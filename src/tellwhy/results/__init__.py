"""What ``explain`` returns on either route, and the files that it is saved as."""
