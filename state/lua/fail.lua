#!lua flags=allow-oom
-- End an attempt that definitely failed, and its run with it. The step gets no marker: it is kept, so that
-- run.retry() can resume from it.
-- In:  the attempt (see lib/attempt), cause, error; optional output, and
--      culprits (the ids of the nested steps and child runs whose failure this is, which a retry makes again)
-- Out: 'ok' | 'repeat' | 'late'
--include attempt
local step, run, verdict = own_step('no effect', args.error)
if not step then return verdict end

local function forget_failure(culprit)
  local child = load_run(culprit)
  if child and (child.status ~= 'failed' or child.undone) then return end
  local operation = child and child.operation or culprit
  local memo = load_memo(run.id, operation)
  if not memo then return end
  if child then memo.ended = memo.ended - redis.call('SADD', key.halted .. run.id, child.id) end
  memo.failed = nil
  save_memo(run.id, operation, memo)
end

local reason = abort(step, run)
for _, culprit in ipairs(args.culprits or {}) do forget_failure(culprit) end
fail_step(step, run, reason)
return 'ok'
