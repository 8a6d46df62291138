#!lua
-- Write one page of an import under names that nothing else reads. A full Redis refuses it.
-- In:  writes (see lib/writes), staged_seconds
-- Out: nothing
--include writes
stamp_format()
apply_writes()
