#!lua flags=allow-oom
-- Store a person's answer to one request for approval. It is decided once.
-- In:  run, step, request, token, decision ('approved' or 'denied'), note (who and why)
-- Out: {'ok'} | {'missing'} | {'decided', the first decision, its note} | {'withdrawn'}
--include places
local run, step = load_run(args.run), load_step(args.run, args.step)
if not run then return {'missing'} end

if not (step and step.wait == 'approval' and step.requests == args.request) then
  local function of_request(kind)
    return find_event(run, run.first, function(event)
      return event.type == kind and event.step == args.step and event.request == args.request
    end)
  end
  local first, note = of_request('decided')
  if first and first.token == args.token then return {'ok'} end
  if first then return {'decided', first.decision, whole(run.session, note)} end
  if not of_request('asked') then return {'missing'} end
  -- Its timer has fired, and no worker has journaled that yet.
  if step and step.approval and step.requests == args.request then return {'decided', 'expired', ''} end
  return {'withdrawn'}
end
if step.approval.due and step.approval.due <= timer_now then return {'decided', 'expired', ''} end

local note = keep(run.session, args.note)
record(run, {type = 'decided', step = step.id, attempt = step.attempt, request = args.request,
  decision = args.decision, hash = step.approval.digest, token = args.token}, note)
step.approval.decision = args.decision
set_payload(step, 'given', note)
enqueue(step)
return {'ok'}
