"""`./dev soak`. The tests share its tiny model and its way to start a server."""
