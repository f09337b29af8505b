# frozen_string_literal: true

require_relative "env"

module Unstale
  module Request
    # Rack and Rails parse all cookies and all parameters at once. These hooks set that work aside, and watch
    # its result, so that a render is charged only with the names that it uses.
    module Rails
      def self.install
        WatchedHash.install
        Rack::Request::Helpers.prepend(RackCookies, RackOrigin)
        ActionDispatch::Request.prepend(Query)
        ActionDispatch::Cookies::CookieJar.singleton_class.prepend(CookieJar)
        ActiveSupport.on_load(:action_controller) do
          ActionController::StrongParameters.prepend(Params)
          ActionController::Parameters.prepend(Permit)
        end
      end

      # Runs the parser aside, and watches the Hash that its result keeps in `variable`.
      def self.parse(request, kind, variable, &)
        render = request&.get_header(Env::RENDER) or return yield
        parsed = Renders.aside(&)
        Renders.guarded do
          hash = parsed.instance_variable_get(variable)
          parsed.instance_variable_set(variable, WatchedHash.new(hash, render.lookups.public_send(kind)))
        end
        parsed
      end

      # For Rack::Request, and so for Rails's.
      module RackCookies
        def cookies
          render = get_header(Env::RENDER) or return super
          WatchedHash.new(Renders.aside { super }, render.lookups.cookies)
        end
      end

      # For Rack::Request. It reads Forwarded and its kin for the scheme and the host too, which every key holds.
      module RackOrigin
        def forwarded_authority = Renders.aside { super }
        def forwarded_port = Renders.aside { super }

        private

        def forwarded_scheme = Renders.aside { super }
      end

      # For the class of `cookies` in a controller.
      module CookieJar
        def build(request, *) = Rails.parse(request, :cookies, :@cookies) { super }
      end

      # For ActionDispatch::Request.
      module Query
        # Sites pass these hashes on to anything, so they get real ones. We cannot see all that is read of those.
        %i[parameters params GET query_parameters].each do |name|
          define_method(name) do
            render = get_header(Env::RENDER)
            return super() if render.nil? || Renders.aside?

            frames = Callers.through(Env::HELPERS)
            if Env.choosing_format?(frames)
              render.lookups.parameters.add("format")
            elsif Env.site_is_reading?(frames)
              render.lookups.parameters.add_all
            end
            Renders.aside { super() }
          end
        end

        # It deletes the parsed parameters from the env, and does not look at them.
        def path_parameters=(parameters)
          Renders.aside { super }
        end

        # The request caches these results, so report each call. Otherwise, once the logger had read one, the site's own
        # read would go unseen.
        %i[fullpath original_fullpath filtered_path filtered_parameters].each do |name|
          define_method(name) do
            render = get_header(Env::RENDER)
            return super() if render.nil? || Renders.aside?

            render.lookups.parameters.add_all if Env.site_is_reading?
            Renders.aside { super() }
          end
        end

        %i[ip remote_ip].each do |name|
          define_method(name) do
            render = get_header(Env::RENDER)
            return super() if render.nil? || Renders.aside?

            render.lookups.add_address if Env.site_is_reading?
            Renders.aside { super() }
          end
        end
      end

      # For controllers.
      module Params
        def params = @_params || Rails.parse(request, :parameters, :@parameters) { super }
      end

      # For `params.permit(:page)` and `params.expect(:id)`, which count as a lookup of that name alone. Rails also
      # loops over all names, but only to find the parts of a date, such as `page(1i)`. That is safe to skip: such a
      # name is no click id, so it is in the key anyway.
      module Permit
        private

        def permitted_scalar_filter(permitted, name)
          key?(name)
          Renders.aside { super }
        end
      end
    end
  end
end
