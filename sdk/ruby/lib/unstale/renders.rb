# frozen_string_literal: true

module Unstale
  # The renders in flight, and which of them are charged with what happens now.
  #
  # Each fiber has an owner: a Render, OTHER, ASIDE, or nil if we do not know whom it works for.
  module Renders
    OTHER = :other # a request that is not recorded
    ASIDE = :aside # work that a hook has accounted for already, or that is our own
    MAX_SECONDS = 60 # twice as long as the proxy waits for a page
    NONE = [].freeze

    @in_flight = NONE # replaced and never changed, so that reading it needs no lock
    @lock = Mutex.new

    class << self
      attr_accessor :unfit # why no render of this process can be trusted, if so

      def start(render)
        overdue = @in_flight.select { |other| other.began < render.began - MAX_SECONDS }
        overdue.each { |other| other.refuse("too-slow") }
        @lock.synchronize { @in_flight = [*(@in_flight - overdue), render].freeze }
      end

      def finish(render)
        @lock.synchronize { @in_flight = (@in_flight - [render]).freeze }
      end

      def owner = Thread.current[:unstale_owner]
      def aside? = Thread.current[:unstale_owner] == ASIDE

      # The render that the caller is part of, if that is known.
      def current
        render = Thread.current[:unstale_owner]
        render if @in_flight.include?(render)
      end

      # The renders that may use what the caller reads. With no owner, as under `load_async`, any of them may.
      def charged
        return NONE if @in_flight.empty?

        render = owner
        return NONE if render.is_a?(Symbol)

        @in_flight.include?(render) ? [render] : @in_flight
      end

      def as(new_owner)
        before = Thread.current[:unstale_owner]
        Thread.current[:unstale_owner] = new_owner
        yield
      ensure
        Thread.current[:unstale_owner] = before
      end

      def aside(&) = as(ASIDE, &)

      # Wraps a block of the site's, so that it runs for the present owner even when it is called inside `aside`.
      def bind(block)
        present = owner
        block && proc { |*args| as(present) { block.call(*args) } }
      end

      # Around our code that runs inside the site's. If it fails, the pages in flight are not stored.
      def guarded
        yield
      rescue StandardError => e
        @in_flight.each { |render| render.refuse("hook-failed", e.class.name) } # its message may quote a value
        nil
      end

      # Around a call whose error the site may hide in a 200.
      def noting_failure(detail)
        yield
      rescue StandardError
        charged.each { |render| render.refuse("error", detail) }
        raise
      end
    end
  end
end
