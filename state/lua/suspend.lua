#!lua flags=allow-oom
-- Every branch of a tool waits, so free its worker. It is entered again when one of them can go on.
-- In:  the attempt (see lib/attempt), operations (those that it waits for), waits (the same, in words)
-- Out: 'ok' | 'repeat' | 'late'
--include attempt
--include shrink
local step, run, verdict = own_step(nil)
if not step then return verdict end

-- When the operation can go on, or nothing if that is up to others. It may have changed since the tool asked.
local function ready_at(operation)
  local memo = load_memo(run.id, operation)
  if not memo or memo.entry or memo.failed then return 0 end
  if memo.total then return (memo.ended == memo.total or memo.loaded < memo.total) and 0 or nil end
  local nested = load_step(run.id, operation)
  if nested then return nested.place == 'nested' and (nested.due or 0) or nil end
  return memo.attempt and 0 or memo.due
end

cut_nested(step, run, 'parent')
local due
for _, operation in ipairs(args.operations) do
  local at = ready_at(operation)
  if at and (not due or at < due) then due = at end
end
local waits = keep(run.session, args.waits)
note_wait(step, run, waits)
redis.call('HDEL', key.run .. run.id, step.id .. ':error')
set_payload(step, 'waits', waits)
acquit(step)
step.resumed, step.cut, step.cause, step.detail = true, true, nil, nil
-- A waiting step keeps only what it needs, because there may be very many.
step.fence, step.intent, step.replay, step.on_uncertain = nil, nil, nil, nil
if due and due <= timer_now then
  enqueue(step)
else
  delay(step, due and due - 1, 'inner')
  shrink_journal(run.session)
end
wind_down(run)
return 'ok'
