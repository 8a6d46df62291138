#!lua flags=allow-oom
-- Delete what a move that was given up has copied to this partition. Its mark goes last.
local call = require('lib.core.call')
local cursors = require('lib.core.cursors')
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')
local movers = require('lib.partitions.movers')

local function starts_with(text, start) return string.sub(text or '', 1, #start) == start end

-- Other namespaces have RQ's keys under the same prefix.
local function is_own(key)
  if starts_with(key, call.prefix) then return key ~= keys.meta() end
  local kind, name = string.match(key, '^(%l+):(.*)$', #call.rq_prefix + 1)
  return starts_with(kind == 'job' and redis.call('HGET', key, 'origin') or kind ~= 'perdure' and name, jobs.origin(''))
end

return function()
  if not movers.take_over() then return end
  local cursor, found =
    cursors.scan('SCAN', nil, call.bookmark.cursor or '0', 'MATCH', call.rq_prefix .. '*', 'COUNT', 1000)
  for _, key in ipairs(found) do
    if is_own(key) then redis.call('UNLINK', key) end
  end
  call.bookmark.cursor = cursor
  if cursor ~= '0' then call.again() end
  for _, queue in ipairs(redis.call('SMEMBERS', keys.queues())) do
    if starts_with(queue, keys.queue(jobs.origin(''))) then redis.call('SREM', keys.queues(), queue) end
  end
  redis.call('UNLINK', keys.meta())
end
