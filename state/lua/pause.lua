#!lua flags=allow-oom
-- Close a queue to claims, or open it again. Running steps finish, and new ones are still queued.
-- In:  queue, paused, token, logged (who and why)
-- Out: 'ok' | 'nothing' (it was so already) | 'missing' (no such queue has been used)
--include jobs
--include actions
if redis.call('EXISTS', key.sent .. args.token) == 1 then return 'ok' end
local paused, listed = meta[3] or ',', ',' .. args.queue .. ','
if (is_paused(args.queue) or false) == args.paused then
  return (args.paused or redis.call('SISMEMBER', key.queues, key.queue .. rq_queue(args.queue)) == 1) and 'nothing' or 'missing'
end
if args.paused then
  -- A misspelt name would pause nothing, and look as if it had.
  if redis.call('SISMEMBER', key.queues, key.queue .. rq_queue(args.queue)) == 0 then return 'missing' end
  paused = paused .. args.queue .. ','
else
  local first, last = string.find(paused, listed, 1, true)
  paused = string.sub(paused, 1, first) .. string.sub(paused, last + 1)
end
redis.call('HSET', key.meta, 'paused', paused)
redis.call('SET', key.sent .. args.token, 1, 'EX', 600)
announce(key.wake .. rq_queue(args.queue))
log_action(args.paused and 'pause' or 'resume', nil, args.queue)
return 'ok'
