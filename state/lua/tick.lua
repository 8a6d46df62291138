#!lua
-- Fire one tick of a schedule, unless this or a later one has been fired. A new schedule starts from now.
-- In:  schedule; optional tick (its time) with the input (see lib/submission), or with none to drop it;
--      optional alone (drop it if the last tick's run is unfinished)
-- Out: {the time of the latest tick, 'fired' | 'overlap' | 'none'}
--include submission
local stored = redis.call('HGET', key.schedules, args.schedule)
local state, verdict = stored and decode_record(stored) or {tick = timer_now}, 'none'
-- A worker that reads the session's format fires it.
if args.session and select(2, residence(args.session)) then return {state.tick, 'none'} end
local due = args.tick and args.tick > state.tick and args.tick <= timer_now
if due and args.run then
  verdict = args.alone and state.run and redis.call('ZSCORE', key.active, state.run) and 'overlap' or 'fired'
end
if verdict == 'fired' then
  accept_submission()
  state.run = args.run
end
if due then state.tick = args.tick end
redis.call('HSET', key.schedules, args.schedule, cjson.encode(state))
return {state.tick, verdict}
