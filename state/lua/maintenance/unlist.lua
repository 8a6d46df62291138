#!lua flags=allow-oom
-- Take a worker that has stopped off RQ's lists.
local jobs = require('lib.steps.jobs')
local keys = require('declared.keys')

---@param args maintenance.unlist
return function(args)
  local worker = keys.worker(args.name)
  for _, queue in ipairs(args.queues) do
    redis.call('SREM', keys.queue_workers(jobs.origin(queue)), worker)
  end
  redis.call('SREM', keys.workers(), worker)
  redis.call('DEL', worker)
end
