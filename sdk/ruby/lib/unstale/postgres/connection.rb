# frozen_string_literal: true

require_relative "tap"

module Unstale
  module Postgres
    # The hooks on PG::Connection. They see every statement, whether Active Record, Sequel or the site sends it.
    module Connection
      WITH_TEXT = %i[
        exec query async_exec async_query sync_exec exec_params async_exec_params sync_exec_params send_query
        send_query_params
      ].freeze
      WITH_NAME = %i[exec_prepared async_exec_prepared sync_exec_prepared send_query_prepared].freeze
      PREPARING = %i[prepare async_prepare sync_prepare send_prepare].freeze
      RECEIVING = %i[
        get_result async_get_result sync_get_result get_last_result async_get_last_result sync_get_last_result
      ].freeze

      # For PG::Connection's class.
      module Connecting
        %i[new connect open].each do |name|
          define_method(name) do |*args, &block|
            Renders.noting_failure("a connection to Postgres failed") { super(*args, &block) }
          end
          ruby2_keywords name
        end
      end

      def self.install
        PG::Connection.prepend(self)
        PG::Connection.singleton_class.prepend(Connecting)
      end

      (WITH_TEXT + WITH_NAME).each do |name|
        is_prepared = WITH_NAME.include?(name)
        define_method(name) do |*args, &block|
          if Renders.guarded { unstale_tap.sending(args[0], args[1], is_prepared) }
            unstale_tap.receiving(block) { |given| super(*args, &given) }
          else
            super(*args, &block)
          end
        end
      end

      PREPARING.each do |name|
        define_method(name) do |*args, &block|
          Renders.guarded { unstale_tap.prepared(args[0], args[1]) }
          Renders.noting_failure("a statement failed") { super(*args, &block) }
        end
      end

      RECEIVING.each do |name|
        define_method(name) do |&block|
          Renders.charged.empty? ? super(&block) : unstale_tap.receiving(block) { |given| super(&given) }
        end
      end

      %i[reset async_reset sync_reset].each do |name|
        define_method(name) do
          @unstale_tap = nil # this is a new session, perhaps on another server
          Renders.noting_failure("a connection to Postgres failed") { super() }
        end
      end

      private

      def unstale_tap
        @unstale_tap ||= Tap.new(self)
      end
    end
  end
end
