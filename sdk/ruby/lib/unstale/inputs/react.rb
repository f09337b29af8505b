# frozen_string_literal: true

require "digest"

module Unstale
  module Inputs
    # React, rendered on the server through Inertia or react_on_rails. Its HTML follows from the props, which
    # the render made, and from the bundle, which is in the release. So the call to Node is no outside input.
    module React
      RENDERERS = %r{/lib/(?:inertia_rails/(?:ssr_)?renderer\.rb\z|react_on_rails/server_rendering_pool/)}
      HELPERS = %r{/net/http\.rb\z|/execjs(?:/|\.rb\z)}

      def self.install
        return unless defined?(ReactOnRails::ReactComponent::RenderOptions)

        ReactOnRails::ReactComponent::RenderOptions.prepend(Ids)
      end

      def self.rendering? = RENDERERS.match?(Callers.library(Callers.through(HELPERS)))

      # react_on_rails gives each component a random id, so no two renders of a page would be the same. We derive the id
      # from the URL and a counter instead. It is the same in each render, and differs from other pages'.
      module Ids
        private

        def generate_unique_dom_id
          render = Renders.current or return super
          "#{base_dom_id}-#{Digest::SHA256.hexdigest("#{render.next_number} #{render.target}")[0, 32]}"
        end
      end
    end
  end
end
