#!lua flags=no-writes
-- In:  see lib/importing
-- Out: 'ok', or the obstacle
--include importing
return obstacle()
