# frozen_string_literal: true

require_relative "answer"
require_relative "needs"

module Unstale
  module Fill
    # Watches which keys of the session a render reads, and answers fills.
    #
    # If this hook fails to run, we see the store read its cookie instead, so whoever has one bypasses the cache.
    module Session
      BY_KEY = %i[[] dig fetch key? has_key? include? delete].freeze
      WRITES = %i[[]= store].freeze
      READ_NOTHING = %i[enabled? loaded? options].freeze
      # A page that shows one of these would show it to everyone.
      SECRET_KEYS = %w[session_id _csrf_token].freeze

      @hooked = {}.compare_by_identity
      @lock = Mutex.new

      class << self
        def install
          ActionDispatch::Session::AbstractStore.superclass.prepend(Store)
        end

        def watch(env, render, cookie)
          session = env["rack.session"]
          has_cookie = Rack::Request.new(env).cookies.key?(cookie)
          @lock.synchronize { @hooked[session.class] ||= hook(session.class) }
          render.needs = Needs.new(render, session, cookie, has_cookie)
          session.instance_variable_set(:@unstale_needs, render.needs)
        end

        def note(session, needs, method, args)
          key = args.first.to_s
          only_removes = WRITES.include?(method) && args[1].nil?
          if (BY_KEY.include?(method) || only_removes) && !SECRET_KEYS.include?(key)
            needs.add_key(key, !session[key].nil?)
          else
            needs.add_whole_session
          end
        end

        private

        # Hooks the class of the live session, so that we need not know its name. Any method that we do not know
        # counts as reading the whole session.
        def hook(session_class)
          names = (session_class.public_instance_methods - Object.public_instance_methods - READ_NOTHING) | [:inspect]
          session_class.prepend(Module.new { names.each { |name| Session.wrap(self, name) } })
        end
      end

      def self.wrap(hooks, name)
        hooks.define_method(name) do |*args, &block|
          return super(*args, &block) if @unstale_needs.nil? || Renders.aside?

          block = Renders.bind(block)
          Renders.aside do
            Renders.guarded { Session.note(self, @unstale_needs, name, args) }
            super(*args, &block)
          end
        end
        hooks.send(:ruby2_keywords, name)
      end

      # For the middleware of every session store.
      module Store
        def context(env, app = @app)
          asked = env.delete(Answer::ASKED)
          return super(env, ->(own) { Answer.to(asked, own) || app.call(own) }) if asked

          # A mounted application may have a store of its own, and a store may take its id from the query.
          render = env[Request::Env::RENDER]
          return super if render.nil? || render.needs || !@cookie_only

          site = Renders.bind(app.method(:call))
          watched = lambda do |own|
            Renders.guarded { Session.watch(own, render, key) }
            site.call(own)
          end
          Renders.aside { super(env, watched) } # loading and saving a session is no part of the page
        end
      end
    end
  end
end
