# frozen_string_literal: true

module Unstale
  module Fill
    # Rails's CSRF tokens: those that a render is issued, and those that a fill makes in their place.
    #
    # Should this hook miss, the render is seen to use the session's secret, and its page is not stored.
    module Tokens
      def self.install
        ActiveSupport.on_load(:action_controller) { ActionController::RequestForgeryProtection.prepend(Issuing) }
        ActionDispatch::Cookies::CookieJar.prepend(InCookie)
      end

      # Makes a token with the controller's own code, so that its settings apply. The controller is put on the request,
      # since Rails asks it to save the secret.
      def self.make(request, controller_name, form, cookie)
        controller = request.controller_instance
        controller_class = controller_name.constantize
        unless controller.instance_of?(controller_class)
          controller = request.controller_instance = controller_class.new
          controller.set_request!(request)
        end
        action, method = form
        token = controller.send(:form_authenticity_token, form_options: { action:, method: })
        request.cookie_jar[cookie] = token if cookie
        token
      end

      # For controllers.
      module Issuing
        private

        def form_authenticity_token(form_options: {})
          needs = request&.get_header(Request::Env::RENDER)&.needs or return super
          token = Renders.aside { super }
          form = form_options.values_at(:action, :method).map { |part| part&.to_s }
          Renders.guarded { needs.add_token(token, self.class.name, form) }
          token
        end
      end

      # For `cookies`. Inertia gives scripts their token in a cookie, XSRF-TOKEN, with each response.
      module InCookie
        def []=(name, value)
          token = request.get_header(Request::Env::RENDER)&.needs&.token(value)
          token&.cookie = name.to_s
          token ? Renders.aside { super } : super
        end
      end
    end
  end
end
