# frozen_string_literal: true

require_relative "watched_hash"

module Unstale
  module Request
    # Notes what a render looks up in Rack's env. Every way to read a request ends there, so where one of the
    # finer hooks in rails.rb misses, the render counts as having read all cookies or all parameters.
    class Env
      RENDER = "unstale.render"
      # Stands in the log for Accept, when Rails read that only to choose a format, which is the same for all browsers.
      FORMAT = "(format)"

      # The proxy deals with these itself, or always keeps them in the key.
      UNWATCHED = %w[
        HOST X_FORWARDED_HOST X_FORWARDED_PROTO ACCEPT_ENCODING CONNECTION VERSION TRANSFER_ENCODING IF_NONE_MATCH
        IF_MODIFIED_SINCE
      ].to_h { |name| ["HTTP_#{name}", :nothing] }
      KINDS = {
        address: %w[REMOTE_ADDR REMOTE_HOST action_dispatch.remote_ip],
        query: %w[
          QUERY_STRING REQUEST_URI ORIGINAL_FULLPATH rack.request.query_string rack.request.query_hash
          action_dispatch.request.query_parameters action_dispatch.request.parameters
        ],
        cookies: %w[
          HTTP_COOKIE rack.request.cookie_string rack.request.cookie_hash
          action_dispatch.request.unsigned_session_cookie
        ]
      }.flat_map { |kind, keys| keys.product([kind]) }.to_h.merge(UNWATCHED).freeze

      # These read on behalf of their caller.
      HELPERS = %r{/rack/request\.rb\z|/action_dispatch/(?:http/|middleware/remote_ip\.rb\z)}
      # Routing, logs and monitoring. What they read does not reach the page.
      BYSTANDERS = %r{
        /rails/(?:application|engine|rack/logger)\.rb\z
        | /action_dispatch/middleware/request_id\.rb\z
        | /action_controller/metal/instrumentation\.rb\z
        | /turbo/request_id_tracking\.rb\z
        | /(?:lib|vendor_ruby)/
          (?:rack/(?:common_logger|timeout)|lograge|rails_semantic_logger|sentry|datadog|new_relic|opentelemetry)\b
      }x
      LOGGING_METHOD = "append_info_to_payload" # where a controller adds to its line in the log
      CHOOSING_FORMAT = %w[formats format= formats= should_apply_vary_header?].freeze

      # Returns the env that the site is to be given.
      def self.watch(env, render)
        env[RENDER] = render
        render.lookups.watched = true
        WatchedHash.new(env, new(render.lookups, env.key?("HTTP_X_REQUESTED_WITH")))
      end

      def self.site_is_reading?(frames = Callers.through(HELPERS))
        return false if BYSTANDERS.match?(Callers.library(frames))

        frames.none? { |frame| frame.base_label == LOGGING_METHOD }
      end

      def self.choosing_format?(frames)
        frames.any? { |frame| CHOOSING_FORMAT.include?(frame.base_label) && frame.path.end_with?("negotiation.rb") }
      end

      def initialize(lookups, may_be_xhr)
        @lookups = lookups
        @may_be_xhr = may_be_xhr
        @listed = {} # keys whose header is among the lookups already. Rails reads some many times
      end

      def add(key)
        kind = KINDS[key]
        if kind
          add_kind(kind)
        elsif key.is_a?(String) && key.start_with?("HTTP_")
          Renders.guarded { add_header(key) } unless @listed.key?(key)
        end
      end

      def add_all
        @lookups.add_everything if Env.site_is_reading?
      end

      private

      def add_kind(kind)
        return if kind == :nothing || !Env.site_is_reading?

        case kind
        when :address then @lookups.add_address
        when :query then @lookups.parameters.add_all
        when :cookies then @lookups.cookies.add_all
        end
      end

      def add_header(key)
        name = key.delete_prefix("HTTP_").downcase.tr("_", "-")
        return add_kind(:address) if Lookups::ADDRESS.match?(name)

        # Rails works the format out once and keeps it, so this read counts even if a logger made it.
        frames = Callers.through(HELPERS)
        if Env.choosing_format?(frames)
          @lookups.headers.add(name == "accept" && !@may_be_xhr ? FORMAT : name)
        elsif Env.site_is_reading?(frames)
          @lookups.headers.add(name)
        end
        @listed[key] = true if @lookups.headers.include?(name)
      end
    end
  end
end
