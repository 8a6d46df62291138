-- A person's word is given once. `args.step` names the step, and `args[field]` which of its attempts or requests.
--include records

local function event_about(run, kind, field)
  return find_event(run, run.first, function(event)
    return event.type == kind and event.step == args.step and event[field] == args[field]
  end)
end

-- The reply to give if it has been decided: by this very call, or by an earlier one.
local function earlier_decision(run, kind, field)
  local first, note = event_about(run, kind, field)
  if not first then return nil end
  return first.token == args.token and {'ok'} or {'decided', first.decision, whole(run.session, note)}
end
