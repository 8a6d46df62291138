#!lua
-- Accept an input: journal it, and queue, delay or line up its first step. A full Redis refuses it whole.
local call = require('lib.core.call')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local names = require('lib.partitions.names')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local sessions = require('lib.sessions.sessions')
local steering = require('lib.runs.steering')
local submissions = require('lib.runs.submissions')

---@param args client.submit
---@return Accepted
return function(args)
  local input = args.submission
  local earlier = submissions.earlier(input)
  if earlier then return earlier end
  if input.scope and sessions.exists(input.session) and not sessions.in_scope(input.session, input.scope) then
    return replies.Accepted({ refusal = 'foreign' })
  end
  if input.busy == 'reject' and redis.call('EXISTS', keys.session(input.session)) == 1 then
    return replies.Accepted({ refusal = 'busy' })
  end

  if input.key and call.partitions > 1 then
    local name = 'key:' .. input.key
    if not names.may_use(name, args.permit) then
      return replies.Accepted({ refusal = 'unreserved', permit = names.request(name) })
    end
    names.use(name, args.permit)
  end
  if submissions.accept(input) then journal.shrink(input.session) end
  if input.busy == 'steer' then steering.offer(assert(runs.load(input.run))) end
  if input.key then redis.call('SET', keys.key(input.key), input.run) end
  return replies.Accepted({ run = input.run, fingerprint = input.fingerprint })
end
