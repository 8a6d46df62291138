"""Today's code against the real code of each release. Only public names, commands, HTTP and raw Redis are used."""
