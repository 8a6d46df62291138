#!lua flags=allow-oom
-- End the lease of a process that is known to be gone, and hand its steps back.
-- In:  holder, cause ('crash', 'hang' or 'drain'); optional detail
-- Out: the interrupted steps
--include blame
local cut = {}
release_holder(args.holder, args.cause, args.detail, cut)
return cut
