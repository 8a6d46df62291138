#!lua flags=allow-oom
-- A call has been looked at by its tool's `key` and `approval` functions. Give it an earlier call's result, make it
-- wait for one or for a person, or start it under the same holder, whose code has just judged it.
-- In:  the attempt (see lib/attempt), holder; optional chain (the holder may start it), effect (its business key)
--      with erased and erased_hash (the result to give if the first call's is gone),
--      input (a hook's) and, if it needs approval, arguments, digest (their hash) and an optional expires_in
-- Out: {'ok' | 'repeat' | 'late', leases}
--include attempt
--include leases
local step, run, verdict = own_step(nil)
if not step then return {verdict, verdict == 'repeat' and leases_taken(args.holder) or {}} end

-- Returns whether the step now has its business key.
local function take_effect()
  settle_effect(step)
  local effect = key.effect .. args.effect
  local owner, session, entry, cut_as, erased =
    unpack(redis.call('HMGET', effect, 'owner', 'session', 'entry', 'cut_as', 'erased'))
  if owner then
    note_wait(step, run)
    step.behind = owner
    redis.call('SADD', key.effect_waiters .. args.effect, step_ref(step))
    delay(step, nil, 'effect')
  elseif erased then
    complete(step, run, {hash = args.erased_hash, ok = true, reused = 'erased'}, ARGV[args.erased])
  elseif entry and residence(session) then
    note_wait(step, run)
    wait_for_archive(step, session)
  elseif entry then
    local event, result, excerpt, source = read_entry(session, entry)
    if not event then
      note_wait(step, run)
      step.detail = 'the result that its business key names is missing'
      park(step, run, 'corrupt')
      return false
    end
    local marker = cjson.decode(event)
    complete(step, run, {hash = marker.hash, ok = true, reused = source .. ':' .. marker.step},
      copy(session, run.session, result), copy(session, run.session, excerpt))
  else
    redis.call('HSET', effect, 'owner', step_ref(step))
    step.effect, step.acts_as = args.effect, cut_as or nil
    return true
  end
end

local function ask()
  step.requests = (step.requests or 0) + 1
  step.approval = {digest = args.digest, asked = now, due = args.expires_in and timer_now + args.expires_in}
  local arguments = keep(run.session, args.arguments)
  record(run, {type = 'asked', step = step.id, attempt = step.attempt, request = step.requests, hash = args.digest,
    token = args.token}, arguments)
  set_payload(step, 'given', arguments)
  delay(step, step.approval.due, 'approval')
  notify(run, {event = 'approval', step = step, subject = arguments, id = step_ref(step) .. ':' .. step.requests})
end

if args.input then
  if not step.rewritten then set_payload(step, 'original', get_payload(step, 'input')) end
  set_payload(step, 'input', keep(run.session, args.input))
  step.rewritten = true
end

local granted = step.approval and step.approval.decision == 'approved' and step.approval.digest == args.digest
if run.stop or past_limits(run, step) or not args.chain or is_paused(step.queue) then
  note_wait(step, run)
  enqueue(step)
  wind_down(run)
elseif args.effect and args.effect ~= step.effect and not take_effect() then
  return {'ok', {}}
elseif args.digest and not granted then
  ask()
else
  keeping_slots(step, leave)
  step.mode = nil
  return {'ok', {start(step, run, args.holder, policy_of(step, args.holder), args.token)}}
end
return {'ok', {}}
