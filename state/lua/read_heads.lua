#!lua flags=no-writes
-- The last entry of each session, all at one moment.
-- In:  sessions
-- Out: {the archive's binding, and for each session {head, its version in the archive or nothing, its format}}
--include residence
local heads = {}
for i, session in ipairs(args.sessions) do
  local about = redis.call('HMGET', key.about .. session, 'stored', 'needs')
  heads[i] = {head_of(session), about[1], about[2] or meta[1] or FORMAT}
end
return {meta[7] or '', heads}
