#!lua flags=allow-oom
-- Ask the workers to wake archived sessions. Those that are awake are wanted no longer.
-- In:  sessions; optional later (they could not be woken, so let others go first)
-- Out: how many are still archived
--include places
local left = 0
for _, session in ipairs(args.sessions) do
  if residence(session) then
    left = left + 1
    if redis.call('ZADD', key.wanted, args.later and 'XX' or 'NX', now, session) == 1 then announce(key.wake) end
  else
    wake_those_who_wanted(session)
  end
end
return left
