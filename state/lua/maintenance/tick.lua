#!lua
-- Fire one tick of a schedule, unless this or a later one has been fired. A new schedule starts from now.
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local submissions = require('lib.runs.submissions')

---@param args maintenance.tick
---@return Ticked
return function(args)
  local input, stored = args.submission, redis.call('HGET', keys.schedules(), args.schedule)
  local state, verdict = stored and journal.decode(stored) or { tick = clock.timers }, 'none'
  -- A worker that reads the session's format fires it.
  if input and residence.is_newer(input.session) then
    return replies.Ticked({ latest = state.tick, verdict = 'none' })
  end
  if args.at and args.at > state.tick and args.at <= clock.timers then
    state.tick = args.at
    if input and args.alone and state.run and redis.call('ZSCORE', keys.active(), state.run) then
      verdict = 'overlap'
    elseif input then
      submissions.accept(input)
      state.run, verdict = input.run, 'fired'
    end
  end
  redis.call('HSET', keys.schedules(), args.schedule, cjson.encode(state))
  return replies.Ticked({ latest = state.tick, verdict = verdict, run = state.run })
end
