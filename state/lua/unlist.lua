#!lua flags=allow-oom
-- Take a worker that has stopped off RQ's lists.
-- In:  name, queues
-- Out: nothing
--include jobs
local worker = key.worker .. args.name
for _, queue in ipairs(args.queues) do redis.call('SREM', key.queue_workers .. rq_queue(queue), worker) end
redis.call('SREM', key.workers, worker)
redis.call('DEL', worker)
