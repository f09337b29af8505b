# frozen_string_literal: true

module Unstale
  module Inputs
    # An error in the middle of a stream. Rails only logs it, and ends the 200 as if it were whole.
    module StreamErrors
      def self.install
        ActiveSupport.on_load(:action_controller) { ActionController::Live.prepend(StreamErrors) }
        ActiveSupport.on_load(:action_view) { ActionView::StreamingTemplateRenderer::Body.prepend(StreamErrors) }
      end

      private

      def log_error(...)
        Renders.charged.each { |render| render.refuse("error", "the stream failed") }
        super
      end
    end
  end
end
