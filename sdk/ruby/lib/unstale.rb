# frozen_string_literal: true

# The agent for Rails. It tells unstale's proxy what each render read: see docs/agents.md.
module Unstale
  MIN_SECRET_LENGTH = 16

  def self.secret = ENV.fetch("UNSTALE_AGENT_SECRET", "")

  # Seconds since 1970. Libraries that freeze time in tests replace Time.now, and leave this alone.
  def self.now = Process.clock_gettime(Process::CLOCK_REALTIME)
end

if Unstale.secret.length >= Unstale::MIN_SECRET_LENGTH
  require_relative "unstale/railtie"
elsif !Unstale.secret.empty?
  warn "unstale: UNSTALE_AGENT_SECRET is shorter than #{Unstale::MIN_SECRET_LENGTH} characters, so the agent is off"
end
