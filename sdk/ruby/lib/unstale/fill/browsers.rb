# frozen_string_literal: true

module Unstale
  module Fill
    # Rails's `allow_browser`, which every new application has. It reads User-Agent, and a copy of each page for each
    # value would seldom be hit. So the read does not count, and a fill makes the same check for each visitor.
    module Browsers
      MAX_REMEMBERED = 1000
      MAX_REMEMBERED_BYTES = 500

      @verdicts = {} # parsing the header is a third of a fill's own work

      def self.install
        ActiveSupport.on_load(:action_controller_base) do
          ActionController::AllowBrowser::BrowserBlocker.prepend(Blocker) if defined?(ActionController::AllowBrowser)
        end
      end

      def self.blocked?(request, versions)
        agent = request.user_agent.to_s
        return check(request, versions) if agent.bytesize > MAX_REMEMBERED_BYTES

        @verdicts = {} if @verdicts.size >= MAX_REMEMBERED
        @verdicts.fetch([agent, versions]) { |key| @verdicts[key] = check(request, versions) }
      end

      # `versions` has been through JSON, which made a string of a set's name.
      def self.check(request, versions)
        require "useragent"
        versions = versions.to_sym if versions.is_a?(String)
        ActionController::AllowBrowser::BrowserBlocker.new(request, versions:).blocked?
      end

      # For Rails's BrowserBlocker.
      module Blocker
        def blocked?
          needs = request.get_header(Request::Env::RENDER)&.needs or return super
          is_blocked = Renders.aside { super }
          Renders.guarded { needs.add_browser_check(versions, is_blocked) }
          is_blocked
        end
      end
    end
  end
end
