#!lua flags=no-writes
-- Counts for the whole namespace. It scans no keys.
-- In:  nothing
-- Out: {unfinished runs, parked steps, uncertain steps, queues, processes, open approvals}, where a queue is
--      {name, queued, delayed, running} and a process is {worker, running steps, queues}
--include jobs
local prefix, queues, processes = key.queue .. NAMESPACE .. '.', {}, {}
for _, queue in ipairs(redis.call('SMEMBERS', key.queues)) do
  local origin = string.sub(queue, #key.queue + 1)
  if string.sub(queue, 1, #prefix) == prefix and origin ~= PARKED then
    queues[#queues + 1] = {string.sub(queue, #prefix + 1), redis.call('LLEN', queue),
      redis.call('ZCARD', key.scheduled .. origin), redis.call('ZCOUNT', key.started .. origin, '+inf', '+inf')}
  end
end
for i, holder in ipairs(redis.call('ZRANGEBYSCORE', key.holders, now, '+inf')) do
  local served = {}
  for _, field in ipairs(redis.call('HKEYS', key.holder .. holder)) do
    served[#served + 1] = string.match(field, '^queue:(.+)$')
  end
  processes[i] = {redis.call('HGET', key.holder .. holder, 'worker') or '', redis.call('ZCARD', key.held .. holder), served}
end
return {redis.call('ZCARD', key.active), redis.call('LLEN', key.queue .. PARKED),
  redis.call('ZCARD', key.uncertain), queues, processes, redis.call('ZCARD', key.approvals)}
