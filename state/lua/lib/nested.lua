-- The steps that a tool runs itself, with ctx.step.
--include attention

local function nested_steps(step, run)
  local nested = {}
  for _, other in ipairs(step.inner and load_steps(run) or nested) do
    if other.parent == step.id then nested[#nested + 1] = other end
  end
  return nested
end

-- Journal an attempt that ended without a word. The evidence of a call outlasts the attempts to check on it.
local function record_cut(step, run, cause, detail)
  record(run, {type = 'aborted', step = step.id, attempt = step.attempt, mode = step.mode, cause = cause,
    detail = detail}, nil, get_payload(step, 'output'))
  if not step.mode then
    step.cause, step.detail, step.cut = cause, detail, true
    set_payload(step, 'error', nil)
  end
end

-- The parent's attempt is over, and so is every attempt under its lease.
local function cut_nested(step, run, cause, detail, zombie)
  for _, nested in ipairs(nested_steps(step, run)) do
    if nested.place == 'running' then
      record_cut(nested, run, cause, detail)
      if nested.replay == 'never' then doubt(nested, run, zombie) else enqueue(nested) end
    end
  end
end
