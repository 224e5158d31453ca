-- wrk's traffic: choose, then feedback on that decision. Its arguments are name=value: see wrk.py.
-- A script's state belongs to a thread, not a connection, and a response cannot be matched to its
-- request. So each decision queues its feedback for whichever connection is free next.

local options, rates, arms = {}, {}, {}
local queue, first, last = {}, 1, 0
local units = 0

-- Global, so that done() can read them from the thread.
chosen, applied, rewards, wrong, example = 0, 0, 0, 0, ""

function init(args)
  for _, argument in ipairs(args) do
    local name, value = argument:match("^([%w_]+)=(.*)$")
    options[name] = tonumber(value) or value
  end
  for arm, rate in options.rates:gmatch("(%w+):([^,]+)") do
    rates[arm], arms[#arms + 1] = tonumber(rate), arm
  end
  math.randomseed(options.seed)
end

local function post(path, items)
  local body = items[1]
  if options.batch > 0 then
    path, body = path .. "/batch", '{"requests":[' .. table.concat(items, ",") .. "]}"
  end
  return "POST " .. path .. " HTTP/1.1\r\nHost: " .. wrk.host .. ":" .. wrk.port
    .. "\r\nAuthorization: " .. wrk.headers["Authorization"]
    .. "\r\nContent-Type: application/json\r\nContent-Length: " .. #body .. "\r\n\r\n" .. body
end

local function choice()
  local body = '{"experiment":"' .. options.name .. "-" .. math.random(options.experiments) .. '"'
  if options.priced > 0 then
    units = units + 1
    body = body .. ',"unit":"user-' .. options.seed .. "-" .. units .. '"'
  end
  if options.items > 0 then
    local n = math.random(options.items)
    body = body .. string.format(
      ',"item":{"id":"item-%d","price":%d,"unit_cost":%g,"features":{"category":"c%d","brand":"b%d"}}',
      n, 10 + n % 90, (10 + n % 90) / 2, n % 50, n % 997)
  end
  if options.slate > 0 then body = body .. ',"count":' .. options.slate end
  if options.features > 0 then
    local values = {}
    for n = 1, options.features do values[n] = string.format('"x%d":%.3f', n, math.random()) end
    body = body .. ',"context":{' .. table.concat(values, ",") .. "}"
  end
  return body .. "}"
end

local function draw(arm)
  return math.random() < rates[arm] and 1 or 0
end

local function feedback(id, arm)
  local reward = draw(arm)
  local outcome = '"reward":' .. reward
  if options.full_feedback > 0 then
    local all = {}
    for n, each in ipairs(arms) do
      all[n] = '"' .. each .. '":' .. (each == arm and reward or draw(each))
    end
    outcome = '"rewards":{' .. table.concat(all, ",") .. "}"
  end
  return '{"decision_id":"' .. id .. '",' .. outcome .. "}", reward
end

-- The text values of every field of this name. A plain search is much faster than a pattern.
local function texts(body, field)
  local found, marker, from = {}, '"' .. field .. '":', 1
  while true do
    local _, colon = body:find(marker, from, true)
    if not colon then return found end
    found[#found + 1] = body:match('^ ?"([^"]*)"', colon + 1)
    from = colon
  end
end

function request()
  if first <= last then
    local waiting = queue[first]
    queue[first], first = nil, first + 1
    return waiting
  end
  local items = {}
  for n = 1, math.max(options.batch, 1) do items[n] = choice() end
  return post("/choose", items)
end

local function all_applied(statuses, expected)
  for n = 1, expected do
    if statuses[n] ~= "applied" then return false end
  end
  return true
end

function response(status, _, body)
  local expected = math.max(options.batch, 1)
  local ids = texts(body, "decision_id")
  -- A slate's reply repeats its first slot, and only that slot gets feedback.
  if status == 200 and #ids == expected * (1 + options.slate) then
    local played, items, reward = texts(body, "arm"), {}, 0
    for n = 1, expected do
      items[n], reward = feedback(ids[n], played[n])
      rewards = rewards + reward
    end
    chosen, last = chosen + expected, last + 1
    queue[last] = post("/feedback", items)
  elseif status == 200 and all_applied(texts(body, "status"), expected) then
    applied = applied + expected
  else
    wrong, example = wrong + 1, status .. " " .. body:sub(1, 300):gsub("%s", " ")
  end
end

local thread

function setup(only)
  thread = only
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    "result %d %d %d %d %d %d %d %d %s",
    thread:get("chosen"), thread:get("applied"), thread:get("rewards"),
    thread:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration, latency:percentile(50), latency:percentile(99), latency.max, thread:get("example")))
end
