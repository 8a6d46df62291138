"""Keep what an attempt starts, be it a thread, a process or a context variable, from outliving it."""
