# frozen_string_literal: true

module Unstale
  module Inputs
    # Rails's own caches would hide the SQL behind what they hold. So a recorded render works each value out again.
    module Cache
      # A write counts too: working out its key or its value may run SQL, whose rows the page then uses.
      OTHER_USES = %i[read read_multi exist? increment decrement write write_multi delete delete_multi].freeze
      # Since Rails 7.1 the block of `fetch` is given these too.
      WRITE_OPTIONS = Rails.gem_version >= Gem::Version.new("7.1")

      def self.install
        # A store may override any method, so each class gets the hooks.
        [ActiveSupport::Cache::Store, *ActiveSupport::Cache::Store.descendants].each { |store| store.prepend(Store) }
        ActiveSupport.on_load(:action_controller_base) { prepend Fragments }
      end

      # Whether the current render skips Rails's caches.
      def self.passed_by?
        render = Renders.current
        render && !render.off?("rails-cache") && !for_one_visitor?(render)
      end

      # A render that has a visitor's session is never stored. We often learn that it is a member's only in the layout,
      # after the fragments, so its cookie is enough. But it may be a guest's, which must show the proxy some SQL.
      def self.for_one_visitor?(render)
        needs = render.needs or return false
        needs.personal? || (needs.has_cookie && render.reads.positive?)
      end

      # Runs a call of the real cache, and gives the page the short life. That also covers the store's own SQL or
      # socket, as with Solid Cache or Redis, so those are not recorded.
      def self.use(method, &)
        renders = Renders.charged
        renders.each { |render| render.doubt("framework-cache", "Rails.cache.#{method}") }
        renders.empty? ? yield : Renders.aside(&)
      end

      # Runs the block of `fetch`, and returns its value if it read rows. If it read none, the cache hides no SQL, and
      # may hold something that the site relies on, such as a one-time code or a banner that a job writes. Then the real
      # `fetch`, which is yielded to, gives the value. Even if that is the block's own, it can change with no commit.
      def self.work_out(name, options, block)
        render = Renders.current
        reads_before = render.reads
        value = block.call(name, *(ActiveSupport::Cache::WriteOptions.new(options) if WRITE_OPTIONS))
        render.reads > reads_before ? value : use(:fetch) { yield proc { value } }
      end

      # For controllers. Views ask theirs before they use a fragment.
      module Fragments
        def perform_caching = !Cache.passed_by? && super
      end

      # For cache stores.
      module Store
        def fetch(name, options = nil, &block)
          if block && Cache.passed_by?
            options = options.to_h.dup # the block may change them
            Cache.work_out(name, options, block) { |known| super(name, options, &known) }
          else
            block = Renders.bind(block)
            Cache.use(:fetch) { super(name, options, &block) }
          end
        end

        def fetch_multi(*names, &block)
          if block && Cache.passed_by?
            options = names.extract_options!
            names.index_with { |name| fetch(name, options) { block.call(name) } }
          else
            block = Renders.bind(block)
            Cache.use(:fetch_multi) { super(*names, &block) }
          end
        end
        ruby2_keywords :fetch_multi

        OTHER_USES.each do |name|
          define_method(name) { |*args| Cache.use(name) { super(*args) } }
          ruby2_keywords name
        end
      end
    end
  end
end
