#!lua flags=allow-oom
-- ctx.progress: replace the run's latest report. A tool that is entered again repeats its earlier reports, and those
-- are dropped: `reached` counts the operations that it had come to.
local call = require('lib.core.call')
local channels = require('lib.core.channels')
local keys = require('declared.keys')
local steps = require('lib.steps.steps')

---@param args worker.progress
return function(args)
  local reporter = steps.held_by(args.lease)
  local step = reporter and reporter.parent and steps.load(reporter.run, reporter.parent) or reporter
  if not step then return end
  local before = step.progressed or 0
  -- A nested step's report outranks those that its tool made before it.
  local reached = step == reporter and args.reached or math.floor(before) + 0.5
  if reached < before then return end
  if reached > before then
    step.progressed = reached
    steps.save(step)
  end
  redis.call('HSET', keys.run(step.run), 'progress:output', call.payload(args.report))
  channels.announce(keys.live(step.session))
end
