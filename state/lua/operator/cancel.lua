#!lua flags=allow-oom
-- Stop a run and its descendants. It ends once the effects in flight have been recorded, and undone if asked.
local actions = require('lib.core.actions')
local call = require('lib.core.call')
local catch_up = require('lib.runs.catch_up')
local journal = require('lib.sessions.journal')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local stopping = require('lib.runs.stopping')
local values = require('lib.sessions.values')

---@param args operator.cancel
---@return 'ok'|'missing'|'nothing'
return function(args)
  local root = call.bookmark.done
  if not root then
    local run = args.unstarted and runs.load_to_change(args.run) or runs.load_answering(args.run)
    if not run then return 'missing' end
    if run.last_token ~= args.token then
      if run.status then return 'nothing' end
      if args.compensate then residence.need(run.session) end
      local first = args.unstarted and steps.load(run.id, '1')
      if args.unstarted and not (first and first.attempt == 0 and not first.intent) then return 'nothing' end

      pcall(
        journal.record,
        run,
        { type = 'cancelled', compensate = args.compensate },
        values.keep(run.session, args.note.said)
      )
      -- A step that an earlier cancellation had to leave running may be revocable by now.
      run.last_token, run.interrupt = args.token, nil
      actions.log_for(run, args.note, args.unstarted and 'withdraw' or 'cancel')
      stopping.stop(
        run,
        { status = 'cancelled', reason = values.keep(run.session, args.reason), compensate = args.compensate }
      )
    end
    root = run.root or run.id
  end
  catch_up.finish(root)
  return 'ok'
end
