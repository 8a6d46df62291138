#!lua flags=allow-oom
-- Delete what an import staged, a stretch at a time.
-- In:  token, cursor
-- Out: the next cursor
local page = redis.call('SCAN', args.cursor, 'MATCH', key.staged .. args.token .. ':*', 'COUNT', 2000)
for _, name in ipairs(page[2]) do redis.call('UNLINK', name) end
return page[1]
