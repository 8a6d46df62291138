#!lua flags=allow-oom
-- Finish a step: write its marker, release its lease, start its successors, and claim one of them.
-- In:  the attempt (see lib/attempt), result, hash, ok; optional excerpt, spawn (steps to start now),
--      next (the step to start after those), holder, and chain (its queues, if it wants a successor)
-- Out: {'ok' | 'repeat' | 'late', leases}
--include attempt
--include leases
local step, run, verdict = own_step({queued = true, delayed = true, uncertain = true, parked = true}, args.result)
if not step then return {verdict, verdict == 'repeat' and leases_taken(args.holder) or {}} end

local function outranked(queue)
  for _, served in ipairs(args.chain) do
    if served == queue then return false end
    if redis.call('LLEN', key.queue .. rq_queue(served)) > 0 then return true end
  end
  return true
end

local leases = {}
-- An attempt that was given up for dead has no lease left to pass on.
if args.chain and step.place == 'running' then
  ready = function(successor, its_run)
    if #leases > 0 or successor.lane or outranked(successor.queue) then return enqueue(successor) end
    local policy = admit(successor, its_run, args.holder)
    if policy then leases[1] = start(successor, its_run, args.holder, policy) end
  end
end
complete(step, run, {}, args)
return {'ok', leases}
